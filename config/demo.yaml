# The rig of the `simulate` node, for `./run demo` and `demo:=true`.
/**:
  ros__parameters:
    world_frame: map
    ambient_k: 293.0
    kelvin_per_count: 0.04
    cameras: [left, right]
    camera:
      left: {image_topic: /left/image_raw}
      right: {image_topic: /right/image_raw}
    outputs: {checkpoint_period_s: 0.0}  # A demo must not displace a real run's checkpoint.
    view:
      chase: {above_m: 0.9, width: 400, height: 300}
