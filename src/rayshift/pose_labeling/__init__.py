"""Camera labels for images that have none: from face landmarks, or from a trained estimator."""
