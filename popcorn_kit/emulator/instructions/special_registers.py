"""The special registers, as C++ expressions of the warp `w` and the lane `l`."""

_BY_AXIS = {
    "tid": "w.tid[{0}][l]",
    "ntid": "w.block->ntid[{0}]",
    "ctaid": "w.block->ctaid[{0}]",
    "nctaid": "w.block->nctaid[{0}]",
    "cluster_nctaid": "w.block->cluster_nctaid[{0}]",
    "cluster_ctaid": "w.block->ctaid[{0}] % w.block->cluster_nctaid[{0}]",
    "clusterid": "w.block->ctaid[{0}] / w.block->cluster_nctaid[{0}]",
    "nclusterid": "w.block->nctaid[{0}] / w.block->cluster_nctaid[{0}]",
}
SPECIAL_REGISTERS = {
    **{
        f"%{name}.{letter}": expression.format(axis)
        for name, expression in _BY_AXIS.items()
        for axis, letter in enumerate("xyz")
    },
    "%laneid": "l",
    "%warpid": "w.index",
    "%smid": "w.block->multiprocessor",
    "%nsmid": "w.block->multiprocessors",
    "%cluster_ctarank": "w.block->rank",
    "%cluster_nctarank": "w.block->ranks",
    "%dynamic_smem_size": "w.block->dynamic_shared",
    "%lanemask_eq": "1u << l",
    "%lanemask_lt": "(1u << l) - 1",
    "%lanemask_le": "(2u << l) - 1",
    "%lanemask_ge": "ALL << l",
    "%lanemask_gt": "ALL << l << 1",
    # Time is counted in the warp's instructions.
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), "w.instructions"),
    # A cooperative launch passes the address of the grid barrier's counter in these two.
    "%envreg1": "w.block->grid_barrier >> 32",
    "%envreg2": "w.block->grid_barrier",
}
