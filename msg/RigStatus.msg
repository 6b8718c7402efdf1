# Whether a robot's cameras can see, and where its floor is. It goes beside that robot's HeatSources,
# on the same topic name with /rig_status added.

std_msgs/Header header  # the world frame, and the stamp of the newest set of pictures
string robot            # hazard.robot
string fault            # why the robot cannot see, which stops the heartbeat; empty if it can
bool frozen             # a camera repeats its picture, as during a shutter calibration

bool has_floor          # false until a picture has had a pose that can be believed
float64 floor_z         # m, the best estimate under the robot
float64 floor_low       # m, the lowest that it may be
float64 floor_high      # m, the highest that it may be
string floor_origin     # floor_z_m, depth, assumed, or the name of the base frame

bool has_base           # false for fixed cameras and drones
float64 base_x          # m, where the robot stands
float64 base_y
float64 slope_x         # the floor's rise for each metre along x, at the robot
float64 slope_y
