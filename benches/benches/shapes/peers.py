def shaped(*shape: int) -> torch.Tensor:
    """The first elements of `x`."""
    return x[: torch.Size(shape).numel()].view(shape)


def diffuse_2d(t: torch.Tensor) -> torch.Tensor:
    p = F.pad(t, (1, 1, 1, 1))
    return (t + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) * 0.2


def diffuse_3d(t: torch.Tensor) -> torch.Tensor:
    p, inner = F.pad(t, (1, 1, 1, 1, 1, 1)), slice(1, -1)
    planes = p[:-2, inner, inner] + p[2:, inner, inner]
    return (t + planes + p[inner, :-2, inner] + p[inner, 2:, inner] + p[inner, inner, :-2] + p[inner, inner, 2:]) * 0.125
