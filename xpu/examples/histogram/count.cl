// Adds the frequency of each of `len` bytes to `counts`. `len` is below 2^32, so no count overflows.

// For GPUs: neighbouring items read neighbouring words, and a work-group shares one table.
kernel void count_strided(global const uchar* bytes, ulong len, global uint* counts) {
    local uint table[256];
    for (uint value = get_local_id(0); value < 256; value += get_local_size(0)) table[value] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    global const uint* words = (global const uint*)bytes;
    for (ulong i = get_global_id(0); i < len / 4; i += get_global_size(0)) {
        uint word = words[i];
        for (uint shift = 0; shift < 32; shift += 8) atomic_inc(&table[(word >> shift) & 255]);
    }
    if (get_global_id(0) == 0) {
        for (ulong i = len / 4 * 4; i < len; i++) atomic_inc(&table[bytes[i]]);
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint value = get_local_id(0); value < 256; value += get_local_size(0)) {
        if (table[value]) atomic_add(&counts[value], table[value]);
    }
}

// For CPUs: each item reads one long run into a table of its own.
kernel void count_runs(global const uchar* bytes, ulong len, global uint* counts) {
    uint table[256] = {0};
    ulong run = len / get_global_size(0) + 1, start = get_global_id(0) * run, end = min(start + run, len);
    for (ulong i = start; i < end; i++) table[bytes[i]]++;
    for (uint value = 0; value < 256; value++) {
        if (table[value]) atomic_add(&counts[value], table[value]);
    }
}
