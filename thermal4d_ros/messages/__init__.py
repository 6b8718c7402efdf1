"""To and from ROS message layouts, for rclpy and rosbags types alike. No rclpy."""
