"""Generative radiance fields: GRAF's MLP and a tri-plane field, behind one renderer."""
