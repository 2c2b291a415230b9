"""Train a graph attention network to tell each node's community. It needs torch.

The layers never store a message for each edge, and two training runs give identical bits.
"""

import torch
from torch.nn import functional

import segarray as sa

NODES, EDGES, COMMUNITIES, HEADS, WIDTH, STEPS = 2_000, 30_000, 4, 4, 16, 30
device = "cuda" if torch.cuda.is_available() else "cpu"


class Attention(torch.nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.project = torch.nn.Linear(inputs, HEADS * WIDTH)
        self.score = torch.nn.Parameter(0.1 * torch.randn(2, HEADS, WIDTH))

    def forward(self, x, src, dst, incoming):
        x = self.project(x).view(-1, HEADS, WIDTH)
        as_source, as_target = (x * self.score[:, None]).sum(-1)
        scores = sa.take(as_source, src, axis=0) + sa.take(as_target, dst, axis=0)
        weights = sa.segment_softmax(functional.leaky_relu(scores, 0.2), incoming)
        return functional.elu(sa.gather_reduce(x, src, incoming, weights=weights)).flatten(1)


# A node's own features are mostly noise, but four in five of its edges stay within its community.
torch.manual_seed(0)
labels = torch.arange(NODES, device=device) % COMMUNITIES
features = functional.one_hot(labels) + torch.randn(NODES, COMMUNITIES, device=device)
src, dst = torch.randint(NODES, (2, EDGES), device=device)
src = torch.where(torch.rand(EDGES, device=device) < 0.8, src - labels[src] + labels[dst], src)
incoming = sa.Segments.from_ids(dst, NODES)  # Sorted once, for every layer and step.
seen, unseen = slice(NODES // 2), slice(NODES // 2, None)


def train():
    torch.manual_seed(1)
    first, second, classify = model = torch.nn.ModuleList(
        [Attention(COMMUNITIES), Attention(HEADS * WIDTH), torch.nn.Linear(HEADS * WIDTH, COMMUNITIES)]
    ).to(device)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(STEPS):
        logits = classify(second(first(features, src, dst, incoming), src, dst, incoming))
        loss = functional.cross_entropy(logits[seen], labels[seen])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, logits


losses, logits = train()
alone, learned = ((scores.argmax(1) == labels)[unseen].float().mean() for scores in (features, logits))
print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f} in {STEPS} steps on {device}")
print(f"Accuracy on unseen nodes: {learned:.0%}, against {alone:.0%} from a node's own features")
assert losses[-1] < losses[0] / 5
assert learned > 0.9

assert torch.equal(train()[1], logits)
print("A second run gave identical bits")
