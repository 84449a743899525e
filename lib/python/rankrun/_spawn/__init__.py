"""rankrun.spawn. All that passes between the caller and the ranks is in anonymous files, which they inherit."""
