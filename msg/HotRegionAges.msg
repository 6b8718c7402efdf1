# How old the figures of each hot region are. It has the header of the HotRegionArray that it goes with.

std_msgs/Header header
uint32[] ids    # of the regions, in the same order
float32[] ages  # s since a camera last saw any of it; infinite if a loaded scene does not say
