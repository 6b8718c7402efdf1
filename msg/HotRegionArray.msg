# The fires and hot objects in the model. A region that is not listed may only be unseen.

# frame_id is the world frame. stamp is that of the newest picture in the model, which lags the
# cameras by the time that training takes.
std_msgs/Header header
HotRegion[] regions
