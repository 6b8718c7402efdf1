# What Nav2 needs to obey the hazard map: see docs/nav2.md.
# Merge all but the last two sections into your Nav2 parameters, keeping your own settings.
# Needs Nav2 1.1.20 (Humble), 1.3.10 (Jazzy) or later, but not 1.4.0 to 1.4.2 (Kilted).

global_costmap:
  global_costmap:
    ros__parameters:
      # The keepout goes under `plugins`, before inflation. Under `filters` it would not be
      # inflated, and half of the robot could enter a lethal cell.
      plugins: [static_layer, obstacle_layer, fire_keepout, fire_watchdog, inflation_layer]
      always_send_full_costmap: true  # so that the hazard node can see that its fires arrive
      fire_keepout:
        plugin: nav2_costmap_2d::KeepoutFilter
        filter_info_topic: /thermal4d/costmap_filter_info
      # A mask never expires, so a dead node would look like a safe world. This layer marks
      # nothing; it makes the costmap "not current" when the heartbeat stops.
      fire_watchdog:
        plugin: nav2_costmap_2d::ObstacleLayer
        footprint_clearing_enabled: false
        observation_sources: heartbeat
        heartbeat:
          topic: /thermal4d/heartbeat
          data_type: PointCloud2
          marking: true  # only marking and clearing sources are checked for lateness
          clearing: false
          expected_update_rate: 1.0  # a period, in seconds

local_costmap:
  local_costmap:
    ros__parameters:
      plugins: [voxel_layer, fire_keepout, fire_watchdog, inflation_layer]
      fire_keepout:
        plugin: nav2_costmap_2d::KeepoutFilter
        filter_info_topic: /thermal4d/costmap_filter_info
      fire_watchdog:
        plugin: nav2_costmap_2d::ObstacleLayer
        footprint_clearing_enabled: false
        observation_sources: heartbeat
        heartbeat:
          topic: /thermal4d/heartbeat
          data_type: PointCloud2
          marking: true
          clearing: false
          expected_update_rate: 1.5  # longer than the collision monitor's, which must act first

# Clearing a costmap resets its watchdog, but not this. It stops the robot when the heartbeat's
# stamp, that of the newest image, is too old. Add the source to those that you have.
collision_monitor:
  ros__parameters:
    observation_sources: [scan, fire_watchdog]
    fire_watchdog:
      type: pointcloud
      topic: /thermal4d/heartbeat
      source_timeout: 1.3  # seconds: a shutter freeze, a frame and the detector's delay
      enabled: true

# With these, a goal outlasts a lapse of the heartbeat. The controller commands no stop while it
# waits, so leave them out if the collision monitor does not run.
controller_server:
  ros__parameters:
    costmap_update_timeout: 10.0

planner_server:
  ros__parameters:
    costmap_update_timeout: 10.0

# Tells both filters where the mask is. `nav2:=true` starts it with this file.
/**/costmap_filter_info_server:
  ros__parameters:
    type: 0  # keepout
    filter_info_topic: /thermal4d/costmap_filter_info
    mask_topic: /thermal4d/hazard_map
    base: 0.0
    multiplier: 1.0

/thermal4d/lifecycle_manager:
  ros__parameters:
    autostart: true
    node_names: [costmap_filter_info_server]
