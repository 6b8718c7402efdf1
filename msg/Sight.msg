# What one camera saw at one moment, on a coarse grid of pixels with no distortion.

string camera
geometry_msgs/Pose pose  # of the optical frame, in the frame of the enclosing HeatSources
uint32 width
uint32 height
float64 fx               # pixels of this grid; the first pixel's centre is (0, 0)
float64 fy
float64 cx
float64 cy
float32[] depth          # m along the optical axis to the first solid, row by row; NaN if unknown
bool[] cold              # row by row: the whole cell had data, and none of it was hot
