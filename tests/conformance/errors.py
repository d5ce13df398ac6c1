"""How a result is compared. Each gives an error and its tolerance: three times what an
implementation in float64 differed by."""

import numpy as np


def absolute(ours, theirs, float64_error):
    return float(np.abs(ours - theirs.astype(np.float64)).max()), 3 * float64_error


def relative(ours, theirs, float64_error):
    theirs = theirs.astype(np.float64)
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)), 3 * float64_error


def mismatches(ours, theirs, float64_count=0):
    return np.count_nonzero(ours != theirs), 3 * float64_count
