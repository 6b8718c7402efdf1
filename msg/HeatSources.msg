# All that the hazard node needs from one sender at one moment.

# frame_id is the world frame. stamp is that of the newest picture used: the detector's is
# milliseconds old, and the model's lags by the time that training takes.
std_msgs/Header header
string sender
bool radiometric         # false if no camera measured kelvin: no emitters then means nothing
Emitter[] emitters
Sight[] sights           # the space that was seen, and seen cold

# Cubes that hold a surface, and so cast shade. Each takes three numbers, i, j and k, and has its
# centre at (i + 0.5, j + 0.5, k + 0.5) * occluder_edge.
float64 occluder_edge    # m
int32[] occluder_cells
