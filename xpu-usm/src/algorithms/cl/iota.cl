KERNEL void iota(global T* target, ulong skip, ulong len, ulong span, T start) {
    for (ulong i = FIRST + ITEM, end = END; i < end; i += GROUP) target[skip + i] = start + (T)i;
}
