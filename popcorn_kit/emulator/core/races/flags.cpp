// How knowledge passes through fences, and through strong accesses to memory.
#include "ordering.h"

namespace emu {

Ordering::Node Ordering::release(const WarpState& w, u32 mask, const Knowledge& known) {
  const Knowledge& of_block = blocks[w.home->rank].known;
  scratch = of_block.clocks;
  scratch.join(known.clocks);
  add_own_views(scratch, w, mask);
  const Node earlier = releases.join(known.links.acquired, of_block.links.acquired);
  return releases.add({number, w.number, clock(w), mask}, scratch, earlier);
}

// A fence acquires and releases for every thread that it is ordered with, as fence.sc does. So all
// threads of a block can fence, and then one of them can set the flag.
void Ordering::fence_memory(const WarpState& w, u32 mask, Scope widest) {
  if (!cluster.launch.has_flags) return;
  const u16 traits = cluster.launch.ops[w.pc].traits;
  const Knowledge::Links& of_block = blocks[w.home->rank].known.links;
  change(w, mask, [&](u32 lanes, Knowledge& known) {
    Knowledge::Links& links = known.links;
    for (u32 scope = 0; scope <= widest && traits & ACQUIRES; scope++)
      link(links.acquired, links.observed[scope]), link(links.acquired, of_block.observed[scope]);
    if (traits & RELEASES) std::fill_n(links.released, widest + 1, release(w, lanes, known));
  });
  tick(warps[w.number]);
}

// The lanes are peers, and access one word.
void Ordering::access_flag(const WarpState& w, u32 mask, Flags& flags, u64 address, Kind kind,
                           bool is_echo) {
  const Op& op = cluster.launch.ops[w.pc];
  const u32 rank = w.home->rank, narrowest = cluster.launch.narrowest_scope;
  const auto found = flags.by_address.find(address);
  Flags::Flag* flag = found == flags.by_address.end() ? nullptr : &found->second;
  if (flag && op.traits & OBSERVES)
    change(w, mask, [&](u32, Knowledge& known) {
      for (u32 scope = narrowest; scope <= op.scope; scope++)
        link(op.traits & ACQUIRES ? known.links.acquired : known.links.observed[scope],
             flag->in(scope, number, rank));
    });
  // A reader cannot tell that a flag was set to the value which it already had.
  if (!(kind & WRITES) || is_echo) return;
  if (flag && kind != ATOMIC) *flag = {};
  const Knowledge& known = peers_of(w, lowest_bit(mask));
  const Node own = op.traits & RELEASES ? release(w, mask, known) : 0;
  for (u32 scope = narrowest; scope <= op.scope; scope++) {
    const Node fenced = blocks[rank].known.links.released[scope];
    const Node node = own ? own : releases.join(known.links.released[scope], fenced);
    if (node && !flag) flag = &flags.by_address[address];
    if (node) link(flag->in(scope, number, rank), node);
  }
}

void Ordering::access_flags(const WarpState& w, const Request& request) {
  Flags& flags = request.space == SHARED ? shared_flags : global_flags;
  const u16 traits = cluster.launch.ops[w.pc].traits;
  for (u32 rest = request.mask; rest;) {
    const u64 address = request.addresses[lowest_bit(rest)];
    u32 lanes = rest & -rest;
    if (request.kind == STRONG_READ)
      FOR_LANES(lane, rest) lanes |= u32(request.addresses[lane] == address) << lane;
    rest &= ~lanes;
    const bool is_echo =
        request.stored && !memcmp(request.place(address),
                                  request.stored + lowest_bit(lanes) * request.size, request.size);
    for (u32 word = 0; word < request.size; word += 4)
      access_flag(w, lanes, flags, address + word, request.kind, is_echo);
  }
  if (traits & RELEASES) tick(warps[w.number]);
}

}  // namespace emu
