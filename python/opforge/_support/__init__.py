"""What PyTorch needs of an op besides its kernels. Every generated package holds a copy, so this imports no opforge."""
