"""Greedy and top-k decoding of a toy language model in PyTorch, on a GPU if there is one."""

import torch

import argred.torch

TOKENS, WIDTH, PROMPTS, STEPS, K, TEMPERATURE = 5000, 64, 4, 12, 50, 0.8
device = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
embedding = torch.nn.Embedding(TOKENS, WIDTH, device=device)
cell = torch.nn.GRUCell(WIDTH, WIDTH, device=device)
head = torch.nn.Linear(WIDTH, TOKENS, device=device)


def greedy(logits, noise, library):
    return library.argmax(logits, dim=-1)


def top_k(logits, noise, library):
    """With Gumbel noise added, the argmax of the best logits is a draw from their softmax."""
    best, tokens = library.topk(logits, K)
    return tokens.gather(-1, library.argmax(best / TEMPERATURE + noise, dim=-1, keepdim=True))[:, 0]


@torch.inference_mode()
def decode(choose, noise, library):
    """On a GPU the tokens stay there, so the host runs ahead and waits only at the end."""
    tokens, state = [torch.arange(PROMPTS, device=device)], None
    for step in range(STEPS):
        state = cell(embedding(tokens[-1]), state)
        tokens.append(choose(head(state), noise[step], library))
    return torch.stack(tokens, 1).tolist()


noise = torch.distributions.Gumbel(0.0, 1.0).sample((STEPS, PROMPTS, K)).to(device)
for choose in (greedy, top_k):
    texts = decode(choose, noise, argred.torch)
    print(f"{choose.__name__:6}", *texts[0])
    assert texts == decode(choose, noise, torch)
print("both decoders match PyTorch's own functions")
