std_msgs/Header header
MapGraph graph
Node[] nodes
