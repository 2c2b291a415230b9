"""Cases drawn at random over every function, library, shape, type and layout."""

from ..model import Case, Selection, Suite
from .scenarios import case, draw_scenarios
from .scenarios.forms import PATIENCE_NS


def _cases(chosen: Selection) -> list[Case]:
    scenarios = draw_scenarios(chosen.kind, chosen.seed, chosen.count)
    return [case(f"{index:03}", scenario, chosen) for index, scenario in enumerate(scenarios)]


SUITE = Suite(
    "Random cases",
    _cases,
    {"gpu": [], "cpu": []},
    None,
    f"""Each case is drawn from the seed alone, and seven in ten are drawn large. Its name gives, in order:

| Part | Meaning |
| --- | --- |
| Function | `torch_scatter.`, `torch.` and `scipy.` are the drop-in modules |
| Door | `numpy`, `cupy`, `torch` (eager), `compile` (`torch.compile`) or `jit` (`jax.jit`) |
| Shape, type, axis, layout | Of the rows that are reduced or gathered |
| `n=` | The number of segments, or the length of the indexed axis |
| Sizes | `even`, `power` (a power law) or `hub` (half the rows share an id) |
| Order | `offsets` (a prebuilt `Segments`), `sorted`, `padded` (sorted; the last eighth is out of range), \
`nearly` (1 in 100 is out of place) or `shuffled` |
| `+grad` | The forward pass and the gradient of the data. Its floor leaves out any values saved between them |

A case meets the fastest peer from any library, whatever its own door, and whether or not that peer repeats its bits.
Only sorted ids are offered as sorted. CuPy's functions meet only calls on CuPy arrays, and `torch.compile` is no peer
on the CPU. On a GPU, a peer is left out if the longest segment alone would cost it over
{PATIENCE_NS / 1e9} s, or ten times another peer's whole time; a case with no peer left is in no mean.
Results are checked on a sample of their columns.""",
    ranked=True,
    brief=True,
)
