"""From camera counts and transforms to posed, undistorted, matched frames."""
