# The live leaderboards, in the format of upstream's problem sets.
# A folder that is not listed here has no board.
name: popcorn-kit
problems:
  - directory: histogram_v2
    name: histogram_v2
    deadline: "2100-12-31"
    gpus: [B200, H100, A100, L4]
  - directory: grayscale
    name: grayscale_v2
    deadline: "2100-12-31"
    gpus: [B200, H100, A100, L4]
  - directory: vectoradd_v2
    name: vectoradd_v2
    deadline: "2100-12-31"
    gpus: [B200, H100, A100, L4]
  - directory: vectorsum_v2
    name: vectorsum_v2
    deadline: "2100-12-31"
    gpus: [B200, H100, A100, L4]
  - directory: prefixsum_v2
    name: prefixsum_v2
    deadline: "2100-12-31"
    gpus: [B200, H100, A100, L4]
  - directory: sort_v2
    name: sort_v2
    deadline: "2100-12-31"
    gpus: [B200, H100, A100, L4]
  - directory: matmul_v2
    name: matmul_v2
    deadline: "2100-12-31"
    gpus: [B200, H100, A100, L4]
  - directory: conv2d_v2
    name: conv2d_v2
    deadline: "2100-12-31"
    gpus: [B200, H100, A100, L4]
