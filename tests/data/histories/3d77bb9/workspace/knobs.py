COST = 10  # %CHOICE% COST cost 5,10,20
def custom_kernel(case):
    return COST * case['size'] / 4096
