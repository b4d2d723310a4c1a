"""EG3D: tri-plane features, a two-pass volume renderer and a super-resolution network."""
