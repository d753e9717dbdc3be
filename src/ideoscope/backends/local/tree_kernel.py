"""Attention over a prefix tree as one CUDA kernel, which reads keys by index instead of gathering copies of them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

KEY_TILE = 32
MIN_DOT_SIZE = 16  # Triton's smallest matrix dimension


@triton.jit(do_not_specialize=["pool_size"])  # type: ignore[untyped-decorator]
def _attend_block(  # type: ignore[no-untyped-def]
    query,
    key,
    value,
    key_indices,
    mask,
    output,
    scale,
    pool_size,
    key_count,
    HEAD_COUNT: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
):
    """Compute one head of one block of tokens, with a running softmax over tiles of the block's keys."""
    head, block = tl.program_id(0), tl.program_id(1)
    rows = block * BLOCK + tl.arange(0, BLOCK)
    channels = tl.arange(0, PADDED_SIZE)[None, :]
    is_channel = channels < HEAD_SIZE
    row_offsets = (rows[:, None] * HEAD_COUNT + head) * HEAD_SIZE + channels
    queries = tl.load(query + row_offsets, mask=is_channel, other=0.0)

    maximum = tl.full([BLOCK], -1e30, tl.float32)  # finite, because a tile may be masked entirely
    total = tl.zeros([BLOCK], tl.float32)
    result = tl.zeros([BLOCK, PADDED_SIZE], tl.float32)
    for start in range(0, key_count, TILE):
        columns = start + tl.arange(0, TILE)
        is_key = columns < key_count
        indices = tl.load(key_indices + block * key_count + columns, mask=is_key, other=0)
        key_offsets = ((head // GROUP_SIZE) * pool_size + indices[:, None]) * HEAD_SIZE + channels
        keys = tl.load(key + key_offsets, mask=is_channel, other=0.0)
        values = tl.load(value + key_offsets, mask=is_channel, other=0.0)
        bias = tl.load(mask + rows[:, None] * key_count + columns[None, :], mask=is_key[None, :], other=float("-inf"))
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * scale + bias
        new_maximum = tl.maximum(maximum, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_maximum[:, None])
        decay = tl.exp(maximum - new_maximum)
        total = total * decay + tl.sum(weights, axis=1)
        result = result * decay[:, None] + tl.dot(weights.to(values.dtype), values, input_precision="ieee")
        maximum = new_maximum
    tl.store(output + row_offsets, (result / total[:, None]).to(queries.dtype), mask=is_channel)


@torch.library.custom_op("ideoscope::attend_tree", mutates_args=())
def attend_tree(query: Tensor, key: Tensor, value: Tensor, key_indices: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Attend from `query` [token, head, dim] to the rows `key_indices` [block, key] of the pools `key` and `value`.

    The pools are [key head, node, dim], `mask` is additive and [block, token, key], and the result is like `query`.
    """
    inputs = [tensor.contiguous() for tensor in (query, key, value, key_indices, mask)]
    output = query.new_empty(query.shape)
    _, head_count, head_size = query.shape
    block_count, block_size, key_count = mask.shape
    with torch.cuda.device_of(query):
        _attend_block[head_count, block_count](
            *inputs,
            output,
            scale,
            key.shape[1],
            key_count,
            HEAD_COUNT=head_count,
            GROUP_SIZE=head_count // len(key),
            HEAD_SIZE=head_size,
            PADDED_SIZE=max(MIN_DOT_SIZE, triton.next_power_of_2(head_size)),
            BLOCK=block_size,
            TILE=KEY_TILE,
        )
    return output


attend_tree.register_fake(lambda query, *_: query.new_empty(query.shape))
