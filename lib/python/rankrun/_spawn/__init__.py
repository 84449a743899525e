"""rankrun.spawn. The caller and the ranks exchange everything through anonymous files, which the ranks inherit."""
