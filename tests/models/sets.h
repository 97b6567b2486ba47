/* Small sets, as the bits of a number. */
#define bit(i) (1 << (i))
#define has(set, i) (((set) >> (i)) & 1)
#define ones(set) (has(set, 0) + has(set, 1) + has(set, 2) + has(set, 3) + has(set, 4) + has(set, 5) + has(set, 6) + has(set, 7))
#define max(a, b) ((a) > (b) -> (a) : (b))

/* Sets n to any number below `count`, in one step. */
#define pick(n, count) if \
  :: n = 0 :: 1 < count -> n = 1 :: 2 < count -> n = 2 :: 3 < count -> n = 3 \
  :: 4 < count -> n = 4 :: 5 < count -> n = 5 :: 6 < count -> n = 6 :: 7 < count -> n = 7 fi

/* A model that could never get anywhere would hold too. With -DGOAL, getting there is the error. */
#ifdef GOAL
#define goal(reached) assert(!(reached))
#else
#define goal(reached) skip
#endif
