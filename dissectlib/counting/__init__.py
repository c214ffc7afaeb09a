"""Arrays in, counts out: thresholds, and the pixels that units share with concepts. Nothing here knows of files of
images, or of networks. Read `spool`, `thresholds`, `tally` and `counts`, in that order.
"""
