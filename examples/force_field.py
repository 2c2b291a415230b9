"""Train a force field on forces alone. It needs torch.

Forces are the gradient of the energy, so each training step takes second derivatives through segarray.
"""

import torch

import segarray as sa

MOLECULES, BASIS, STEPS = 64, 16, 100
device = "cuda" if torch.cuda.is_available() else "cpu"

# A batch of molecules of 3 to 8 atoms, with a pair for each two atoms of one molecule.
torch.manual_seed(0)
molecules = sa.Segments.from_lengths(torch.randint(3, 9, (MOLECULES,), device=device))
owner = sa.segment_broadcast(torch.arange(MOLECULES, device=device), molecules)
centre, neighbour = (owner[:, None] == owner).fill_diagonal_(False).nonzero().T
positions = torch.randn(len(owner), 3, device=device, requires_grad=True)

radii = torch.linspace(0, 5, BASIS, device=device)
readout = torch.nn.Sequential(torch.nn.Linear(BASIS, 32), torch.nn.SiLU(), torch.nn.Linear(32, 1, False)).to(device)


def energies():
    """Each atom's share comes from the distances to its neighbours."""
    offsets = sa.take(positions, neighbour, axis=0) - sa.take(positions, centre, axis=0)
    shells = torch.exp(-4 * (offsets.norm(dim=1, keepdim=True) - radii) ** 2)
    return sa.segment_sum(readout(sa.segment_sum(shells, centre, len(positions))), molecules)


def energies_in_torch():
    """The same model on torch's own operations, to check against."""
    shells = torch.exp(-4 * ((positions[neighbour] - positions[centre]).norm(dim=1, keepdim=True) - radii) ** 2)
    return readout(shells.new_zeros(len(positions), BASIS).index_add(0, centre, shells))


def forces(energy):
    return -torch.autograd.grad(energy.sum(), positions, create_graph=True)[0]


def loss_of(energy):
    return (forces(energy) - true_forces).square().mean()


distances = (positions[neighbour] - positions[centre]).norm(dim=1)
true_forces = forces(-torch.exp(-((distances - 1.5) ** 2))).detach()

ours, torchs = (torch.autograd.grad(loss_of(model()), readout[0].weight) for model in (energies, energies_in_torch))
torch.testing.assert_close(ours, torchs, rtol=1e-4, atol=1e-5)
print("The second derivatives match torch's")

optimizer, losses = torch.optim.Adam(readout.parameters(), 0.02), []
for _ in range(STEPS):
    loss = loss_of(energies())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"The force error fell from {losses[0]:.3f} to {losses[-1]:.5f} in {STEPS} steps on {device}")
assert losses[-1] < losses[0] / 100
