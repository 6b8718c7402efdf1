"""The constants of gsplat 1.5.3, which the CPU kernels follow so that both give one image."""

NEAR_M = 0.01
BLUR_PX2 = 0.3
"""Added to the diagonal of every projected covariance."""
JACOBIAN_MARGIN = 0.3
"""The projection is linearised at most this share of tan(fov / 2) outside the image."""
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
"""A pixel stops before the splat that would bring it down to this."""
