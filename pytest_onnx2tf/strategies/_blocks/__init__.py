"""Groups of nodes as exporters write them. Converters recognise and fuse these, and must leave near misses alone."""
