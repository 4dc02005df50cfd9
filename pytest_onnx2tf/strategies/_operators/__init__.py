"""One small generator for each operator, in one module for each family. `table` lists them."""
