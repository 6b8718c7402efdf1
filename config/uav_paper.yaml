# The settings of the two-stage UAV method, as far as it is built: a still scene seen through tens
# of metres of air. It trains for 30,000 steps, so add --refine 30000 and use a GPU.
/**:
  ros__parameters:
    movers:
      max_gaussians: 0
    atmosphere:
      solids: true
    losses:
      ssim_weight: 0.33 # 0.2 beside 0.6 of L1
