"""Read the samples that a user gives, for calibration and for checks, one at a time.

`sources` finds them in whatever was given, `stored` reads their files, and `fitting` holds them to the model's
`declaration`s. `reader` joins the three.
"""
