# The layer of hot smoke under a ceiling, as the cameras see it now.

std_msgs/Header header  # the world frame, and the stamp of the set of images
bool seen               # false if no camera shows a layer; the numbers are then NaN

float32 kelvin          # gas temperature of its hottest part
bool saturated          # it clips the camera, so kelvin is a lower bound
float32 flux            # W/m² above ambient that it sends down, far from any wall

float32 height          # m, of its underside above the robot's floor; a guess if the bounds are wide
float32 min_height      # m
float32 max_height      # m
