name: Toys
problems:
  - {directory: toys/scale_py, name: toy_scale, deadline: "2100-12-31", gpus: [B200, H100]}
  - {directory: toys/basis_py, name: toy_basis, deadline: "2100-12-31", gpus: [B200_Nebius]}
