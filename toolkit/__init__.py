"""Everything between the command line and the graphs and kernels."""
