"""Several arrays end to end, as repeated calls of np.save write them.

np.load gives only the first. So a series is written only where one was read: in place, or down a pipe.
"""

from tensorcli.formats import SERIES, npy

FORMAT = npy.FORMAT._replace(name=SERIES, one_tensor=False)
