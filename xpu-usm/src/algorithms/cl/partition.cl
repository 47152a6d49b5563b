// A stable partition must know how many elements are chosen before it can place the first of the rest. So `mark` packs
// the flags into bits and counts them, and `place` moves the elements, unless more are chosen than there is `room` for.
// No group waits for another, and the flags are read once, so the counts cannot disagree with the bits.

INLINE void copy_element(global Word* target, ulong to, global const Word* source, ulong from) {
    for (ulong word = 0; word < ELEMENT_WORDS; word++) {
        target[to * ELEMENT_WORDS + word] = source[from * ELEMENT_WORDS + word];
    }
}

// How many elements the groups before this one have chosen. With more than FEW_GROUPS, the counts have been scanned.
INLINE ulong count_before(global const ulong* counts, ulong* all) {
    uint own = get_group_id(0), groups = get_num_groups(0);
    if (groups > FEW_GROUPS) {
        *all = counts[groups];
        return counts[own];
    }
#if GROUP == 1
    ulong before = 0, sum = 0;
#else
    uint before = 0, sum = 0;
#endif
    for (uint group = LANE; group < groups; group += LANES) {
        before += group < own ? counts[group] : 0;
        sum += counts[group];
    }
#if LANES > 1
    scan_team(before, &before);
    scan_team(sum, &sum);
#endif
    *all = sum;
    return before;
}

// A bit for each of four bytes that is not 0.
INLINE uint pack_4(uint bytes) {
    return ((((bytes & 0x7f7f7f7f) + 0x7f7f7f7f) | bytes) & 0x80808080) * 0x00204081 >> 28;
}

INLINE uint pack_16(uint4 bytes) {
    return pack_4(bytes.x) | pack_4(bytes.y) << 4 | pack_4(bytes.z) << 8 | pack_4(bytes.w) << 12;
}

// The bits of the 32 flags from `first` on. Those past the end are 0.
INLINE uint pack(global const uchar* flags, ulong first, ulong len) {
    if (first + 32 <= len) {
        global const uchar* own = flags + first;
        global const uint4* vectors = (global const uint4*)own;
        if (IS_ALIGNED(flags)) return pack_16(vectors[0]) | pack_16(vectors[1]) << 16;
        return pack_16(as_uint4(vload16(0, own))) | pack_16(as_uint4(vload16(1, own))) << 16;
    }
    uint word = 0;
    for (uint i = 0; first + i < len; i++) word |= (uint)(flags[first + i] != 0) << i;
    return word;
}

#if GROUP == 1
KERNEL void mark(global const uchar* flags, ulong skip, ulong len, ulong span, global uint* marks,
                 global ulong* counts) {
    ulong count = 0;
    for (ulong i = FIRST, end = END; i < end; i += 32) count += popcount(marks[i / 32] = pack(flags + skip, i, len));
    counts[get_group_id(0)] = count;
}

KERNEL void place(global const Word* source, ulong source_skip, global Word* target, ulong target_skip,
                  global const uchar* flags, ulong flags_skip, ulong len, ulong span, global const uint* marks,
                  global const ulong* counts, ulong room, uint keep_rest, global ulong* result) {
    source += source_skip;
    target += target_skip;
    ulong chosen, front = count_before(counts, &chosen), back = chosen + FIRST - front;
    if (get_group_id(0) == 0) *result = chosen;
    for (ulong first = FIRST, end = chosen <= room ? END : 0; first < end; first += 32) {
        uint word = marks[first / 32], rest = keep_rest ? ~word & UINT_MAX >> (32 - min(end - first, 32ul)) : 0;
        for (; word; word &= word - 1) copy_element(target, front++, source, first + 31 - clz(word & -word));
        for (; rest; rest &= rest - 1) copy_element(target, back++, source, first + 31 - clz(rest & -rest));
    }
}
#else
// A group has one tile, with a word of marks for each work-item.
#define TILE (GROUP * 32)

KERNEL void mark(global const uchar* flags, ulong skip, ulong len, ulong span, global uint* marks,
                 global ulong* counts) {
    local uint room[SCAN_ROOM];
    ulong own = (ulong)get_group_id(0) * GROUP + ITEM;
    uint word = marks[own] = pack(flags + skip, own * 32, len), total;
    scan_group(popcount(word), &total, room);
    if (ITEM == 0) counts[get_group_id(0)] = total;
}

// The place of this work-item's element of row `r` in the partitioned tile, of whose elements `total` are chosen.
// Each of `words` is a word of marks, and the number of marks before it.
INLINE uint turn_of(local const uint2* words, uint r, uint total) {
    uint2 own = words[r * (GROUP / 32) + ITEM / 32];
    uint bit = 1u << ITEM % 32, before = own.y + popcount(own.x & (bit - 1));
    return own.x & bit ? before : total + r * GROUP + ITEM - before;
}

KERNEL void place(global const Word* source, ulong source_skip, global Word* target, ulong target_skip,
                  global const uchar* flags, ulong flags_skip, ulong len, ulong span, global const uint* marks,
                  global const ulong* counts, ulong room, uint keep_rest, global ulong* result) {
    local uint scan_room[SCAN_ROOM];
    local uint2 words[GROUP];
    ulong first = (ulong)get_group_id(0) * TILE;
    uint count = min(len - first, (ulong)TILE), total;
    source += source_skip + (first + ITEM) * ELEMENT_WORDS;
#if ELEMENT_WORDS == 1
    local Word stage[TILE];
    Word items[32];
    UNROLL for (uint r = 0; r < 32; r++) items[r] = r * GROUP + ITEM < count ? source[r * GROUP] : 0;
#endif
    // A lone tile has neither marks nor counts.
    uint word = marks ? marks[first / 32 + ITEM] : pack(flags + flags_skip, ITEM * 32, len);
    ulong chosen = 0, start = counts ? count_before(counts, &chosen) : 0;
    words[ITEM] = (uint2)(word, scan_group(popcount(word), &total, scan_room));
    SYNC_GROUP();
    if (!counts) chosen = total;
    if (first + ITEM == 0) *result = chosen;

    // The two sides of the partitioned tile lie `gap` apart in the target.
    global Word* front = target + target_skip + start * ELEMENT_WORDS;
    ulong gap = chosen + first - 2 * start - total;
    uint kept = chosen > room ? 0 : keep_rest ? count : total;
#if ELEMENT_WORDS == 1
    // The tile is partitioned in local memory first, so that each side goes out in whole cache lines.
    UNROLL for (uint r = 0; r < 32; r++) stage[turn_of(words, r, total)] = items[r];
    SYNC_GROUP();
    UNROLL for (uint r = 0; r < 32; r++) {
        uint i = r * GROUP + ITEM;
        if (i < kept) front[i < total ? i : gap + i] = stage[i];
    }
#else
    for (uint r = 0; r < 32; r++) {
        uint turn = turn_of(words, r, total);
        if (turn < kept) copy_element(front, turn < total ? turn : gap + turn, source, r * GROUP);
    }
#endif
}
#endif
