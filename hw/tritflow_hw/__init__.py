"""From an integer network to hardware: back ends, RTL, the HLS project, and tool flows."""
