"""Import this before `torch.export.load`, to tell torch of segarray's operators and of `Segments`."""

from ._libraries import torch_transforms  # noqa: F401
from ._public.segments import Segments

Segments._register()
