// What a generated `Scores` is made of.

struct Place {
  int batch, head, query, key;
};

// A key, as a lane's first in its tile and a distance that is known when it is compiled.
struct KeyOffset {
  int first, ahead;
};

// The scores from one place up to and including another, in one head.
struct Box {
  int batch, head, query, key, last_query, last_key;
};

// Its error, of 2^-11, is that of a score from 16-bit operands.
inline float score_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
