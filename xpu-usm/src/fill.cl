// Fills with a pattern of any size, in 16-byte stores. After `cycle` such vectors the pattern lines up again.

// For a cycle of up to four vectors, which come in `table`. Fills the bytes from `start` to `end`. Vector 0 is the
// aligned one that holds `start`.
kernel void repeat(global uchar* base, ulong start, ulong end, uint16 table, uint cycle) {
    ulong index = (ulong)get_group_id(0) * get_local_size(0) + get_local_id(0), at = (start & ~15ul) + index * 16;
    uint row = cycle == 3 ? index % 3 : index & (cycle - 1);
    uint4 vector = row == 0 ? table.s0123 : row == 1 ? table.s4567 : row == 2 ? table.s89ab : table.scdef;
    if (at >= start && at + 16 <= end) {
        *(global uint4*)(base + at) = vector;
        return;
    }
    for (ulong i = at; i < at + 16 && i < end; i++) {
        if (i >= start) base[i] = (uchar)vector.x;
        vector = vector >> 8 | vector.yzwx << 24;
    }
}

// For a longer cycle. The target is `head` bytes, `count` aligned vectors and a tail, `len` bytes in all. The head and
// the first `cycle` vectors are filled already, and are only read here.
kernel void spread(global uchar* base, ulong offset, ulong len, uint size, uint head, ulong count, uint cycle) {
    global uchar* bytes = base + offset;
    global uint4* vectors = (global uint4*)(bytes + head);
    ulong index = (ulong)get_group_id(0) * get_local_size(0) + get_local_id(0);
    if (cycle + index < count) vectors[cycle + index] = vectors[index % cycle];
    if (index == 0) {
        for (ulong i = head + count * 16; i < len; i++) bytes[i] = bytes[i % size];
    }
}
