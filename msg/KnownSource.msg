# One remembered state of a fire or hot object. Vectors are in the frame of the enclosing array.

string sender       # of the HeatSources that reported it
uint32 fire         # the same for one sender's states of one fire, of which the worst counts
Emitter[] emitters
float64[4] ahead    # m of extra margin towards -x, -y, +x and +y, for lean and spread
float64 floor_low   # m, the lowest that the floor under it could be
float64 floor_high  # m, the highest
float64 open_share  # of its possible ranges, those that were not behind a known solid
