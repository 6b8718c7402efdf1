# The settings of the two-stage UAV method: a still scene that heats and cools, seen through tens
# of metres of air. It trains for 30,000 steps, so add --refine 30000 and use a GPU.
/**:
  ros__parameters:
    movers:
      max_gaussians: 0
    surfaces:
      diffusion: true
    atmosphere:
      model: attenuation
      layers: 8
      width: 256
    losses:
      ssim_weight: 0.33 # both 0.2, beside 0.6 of L1
      harris_weight: 0.33
