// An MLP's layers, the optimiser's step and small operations on a CPU. `cpu.py` compiles this file.
// Every output is summed by one thread in one order, so the number of threads never changes a result.

#include <math.h>
#include <stdint.h>
#include <string.h>
#include <xmmintrin.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#ifndef __clang__  // GCC has this only from version 12
#define __builtin_shufflevector(a, b, ...) __builtin_shuffle(a, b, (flags){__VA_ARGS__})
#endif
#define FOUR(n) n, n + 2, n + 4, n + 6
#if LANES == 16
#define EVERY_OTHER(n) FOUR(n), FOUR(n + 8), FOUR(n + 16), FOUR(n + 24)
#else
#define EVERY_OTHER(n) FOUR(n), FOUR(n + 8)
#endif

// A tile of the product, DOWN rows of WIDE vectors, stays in three quarters of the vector registers. A block
// of the right matrix stays in the L2 cache, as panels of ACROSS columns.
enum { DOWN = 6, WIDE = LANES / 4, ACROSS = 2 * LANES, BLOCK = 256, BAND = 8 * DOWN };
enum { NARROW = 8, WORTH_A_THREAD = 1 << 18 };

typedef int64_t count;
typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t flags __attribute__((vector_size(4 * LANES)));

typedef struct { float *at; count member, row, column; } Matrix;  // an address and three strides

typedef struct {
  Matrix left, right, out, bias, where_positive, column_sums;
  count members, rows, columns, inner, relu, threads;
} Product;

#define AT(matrix, i, j) ((matrix).at + (i) * (matrix).row + (j) * (matrix).column)
#define VECTOR(address) (*(vector *)(address))

INLINE Matrix transposed(Matrix m) { return (Matrix){m.at, m.member, m.column, m.row}; }

// Store one entry's sum over a block of the inner axis, which may be the first block, the last or both.
INLINE void store(const Product *p, count i, count j, float sum, int first, int last) {
  if (!first || p->column_sums.at) sum += *AT(p->out, i, j);
  if (last && p->bias.at) sum += *AT(p->bias, i, j);
  if (last && p->relu && sum < 0) sum = 0;  // unlike a maximum, this lets a NaN through
  if (last && p->where_positive.at && !(*AT(p->where_positive, i, j) > 0)) sum = 0;
  *AT(p->out, i, j) = sum;
}

// The same for a whole tile, with each question asked once.
INLINE void store_tile(const Product *p, const int down, const int wide, count i, count j, vector sums[][WIDE], int first, int last) {
#define EACH UNROLLED for (int r = 0; r < down; r++) UNROLLED for (int h = 0; h < wide; h++)
  float *out = AT(p->out, i, j);
  const count row = p->out.row;
  if (!first || p->column_sums.at) EACH sums[r][h] += VECTOR(out + r * row + h * LANES);
  if (last && p->bias.at) EACH sums[r][h] += VECTOR(p->bias.at + j + h * LANES);
  if (last && p->relu) EACH sums[r][h] = (vector)((flags)sums[r][h] & ~(sums[r][h] < 0));
  if (last && p->where_positive.at) {
    const float *mask = AT(p->where_positive, i, j);
    EACH sums[r][h] = (vector)((flags)sums[r][h] & (VECTOR(mask + r * row + h * LANES) > 0));
  }
  EACH VECTOR(out + r * row + h * LANES) = sums[r][h];
}

// Copy ACROSS columns of `right` so that a tile reads them in one sweep. Missing columns are zeros.
static void pack(float *panel, Matrix right, count k0, count deep, count j, count columns) {
  const float *from = AT(right, k0, j);
  if (columns < ACROSS) memset(panel, 0, 4 * ACROSS * deep);
  columns = MIN(columns, ACROSS);
  if (right.column == 1) {
    for (count k = 0; k < deep; k++) memcpy(panel + k * ACROSS, from + k * right.row, 4 * columns);
    return;
  }
  count done = right.row == 1 ? deep / 4 * 4 : 0, whole = columns / 4 * 4;
  for (count c = 0; c < whole; c += 4)
    for (count k = 0; k < done; k += 4) {
      __m128 square[4];
      UNROLLED for (int r = 0; r < 4; r++) square[r] = _mm_loadu_ps(from + k + (c + r) * right.column);
      _MM_TRANSPOSE4_PS(square[0], square[1], square[2], square[3]);
      UNROLLED for (int r = 0; r < 4; r++) _mm_storeu_ps(panel + (k + r) * ACROSS + c, square[r]);
    }
  for (count c = 0; c < columns; c++)
    for (count k = c < whole ? done : 0; k < deep; k++) panel[k * ACROSS + c] = from[k * right.row + c * right.column];
}

// Multiply `down` rows by `wide` vectors of columns. Both are constants at each call, so the loops unroll.
INLINE void tile(const Product *p, const int down, const int wide, Matrix left, count i, count j, count k0, count deep, const float *panel) {
  const int first = k0 == 0, last = k0 + deep == p->inner;
  vector sums[DOWN][WIDE] = {0};
  for (count k = 0; k < deep; k++, panel += ACROSS) {
    vector right[WIDE];
    UNROLLED for (int h = 0; h < wide; h++) right[h] = VECTOR(panel + h / 2 * ACROSS * deep + h % 2 * LANES);
    EACH sums[r][h] += *AT(left, i + r, k) * right[h];
  }
  if (j + wide * LANES <= p->columns && p->out.column == 1) return store_tile(p, down, wide, i, j, sums, first, last);
  const int bare = first && !p->bias.at && !p->relu && !p->where_positive.at && !p->column_sums.at;
  const count columns = MIN(wide * LANES, p->columns - j);
  float edge[DOWN][WIDE * LANES];
  EACH VECTOR(edge[r] + h * LANES) = sums[r][h];
  for (int r = 0; r < down; r++)
    if (bare && p->out.column == 1) memcpy(AT(p->out, i + r, j), edge[r], 4 * columns);
    else for (count c = 0; c < columns; c++) store(p, i + r, j + c, edge[r][c], first, last);
}

// Multiply `down` rows by every packed panel.
INLINE void tiles(const Product *p, const int down, Matrix left, count i, count k0, count deep, count j0, const float *panels) {
  count j = j0, end = MIN(j0 + BLOCK, p->columns);
  for (; j + WIDE * LANES <= end; j += WIDE * LANES) tile(p, down, WIDE, left, i, j, k0, deep, panels + (j - j0) * deep);
  for (; j + LANES < end; j += ACROSS) tile(p, down, 2, left, i, j, k0, deep, panels + (j - j0) * deep);
  if (j < end) tile(p, down, 1, left, i, j, k0, deep, panels + (j - j0) * deep);
}

static void by_tiles(const Product *restrict p, count start, count stop) {
  float panels[BLOCK * BLOCK] __attribute__((aligned(64))), band[BLOCK * BAND] __attribute__((aligned(64)));
  for (count j0 = 0; j0 < p->columns; j0 += BLOCK)
    for (count k0 = 0; k0 == 0 || k0 < p->inner; k0 += BLOCK) {
      const count deep = MIN(BLOCK, p->inner - k0), wide = MIN(BLOCK, p->columns - j0);
      const count straight = p->right.column == 1 ? wide / ACROSS * ACROSS : 0;
      for (count k = 0; k < deep; k++)  // row by row, which is the order in memory
        for (count j = 0; j < straight; j += ACROSS)
          memcpy(panels + j * deep + k * ACROSS, AT(p->right, k0 + k, j0 + j), 4 * ACROSS);
      for (count j = straight; j < wide; j += ACROSS) pack(panels + j * deep, p->right, k0, deep, j0 + j, wide - j);
      for (count i = start; i < stop;) {
        const count end = MIN(i + BAND, stop);
        Matrix left = p->left;
        left.at = AT(left, 0, k0);
        if (left.row == 1 && left.column > BAND) {  // far-apart columns would share a few cache sets
          for (count k = 0; k < deep; k++)
            if (end - i == BAND) memcpy(band + k * BAND, AT(left, i, k), 4 * BAND);
            else memcpy(band + k * BAND, AT(left, i, k), 4 * (end - i));
          left = (Matrix){band - i, 0, 1, BAND};
        }
        for (; i + DOWN <= end; i += DOWN) tiles(p, DOWN, left, i, k0, deep, j0, panels);
        for (; i + 4 <= end; i += 4) tiles(p, 4, left, i, k0, deep, j0, panels);
        for (; i < end; i++) tiles(p, 1, left, i, k0, deep, j0, panels);
      }
    }
}

// Return the sum of each of LANES vectors, by adding neighbouring lanes until one is left of each.
INLINE vector totals(vector sums[LANES]) {
  UNROLLED for (int left = LANES / 2; left; left /= 2)
    UNROLLED for (int r = 0; r < left; r++) {
      vector a = sums[2 * r], b = sums[2 * r + 1];
      sums[r] = __builtin_shufflevector(a, b, EVERY_OTHER(0)) + __builtin_shufflevector(a, b, EVERY_OTHER(1));
    }
  return sums[0];
}

// With a few columns, most of a tile would be padding. This takes LANES rows at a time, and needs that many.
static void by_dot_products(const Product *restrict p, count start, count stop) {
  const count whole = p->inner / LANES * LANES, step = p->left.row;
  for (count i = start; i < stop; i += LANES) {
    const count top = MIN(i, p->rows - LANES);
    for (count j = 0; j < p->columns; j++) {
      const float *left = AT(p->left, top, 0), *right = AT(p->right, 0, j);
      vector sums[LANES] = {0};
      for (count k = 0; k < whole; k += LANES)
        UNROLLED for (int r = 0; r < LANES; r++) sums[r] += VECTOR(left + r * step + k) * VECTOR(right + k);
      vector total = totals(sums);
      for (count k = whole; k < p->inner; k++)
        for (int r = 0; r < LANES; r++) total[r] += left[r * step + k] * right[k];
      if (top == i && i + LANES <= stop && p->bias.at && !p->relu && !p->where_positive.at) {  // an output layer
        total += p->bias.at[j * p->bias.column];
        UNROLLED for (int r = 0; r < LANES; r++) *AT(p->out, i + r, j) = total[r];
      } else for (count r = i; r < MIN(i + LANES, stop); r++) store(p, r, j, total[r - top], 1, 1);
    }
  }
}

static void add_column_sums(const Product *restrict p) {
  count j = 0;
  for (; p->right.column == 1 && j + ACROSS <= p->columns; j += ACROSS) {
    vector low = {0}, high = {0};
    for (count k = 0; k < p->inner; k++) low += VECTOR(AT(p->right, k, j)), high += VECTOR(AT(p->right, k, j + LANES));
    VECTOR(p->column_sums.at + j) += low, VECTOR(p->column_sums.at + j + LANES) += high;
  }
  for (; j < p->columns; j++) {
    float sum = 0;
    for (count k = 0; k < p->inner; k++) sum += *AT(p->right, k, j);
    p->column_sums.at[j] += sum;
  }
}

// Do one of the `parts` into which a member's rows are split.
static void multiply(Product p, count member, count part, count parts) {
  Matrix *matrices[] = {&p.left, &p.right, &p.out, &p.bias, &p.where_positive, &p.column_sums};
  for (int each = 0; each < 6; each++)
    if (matrices[each]->at) matrices[each]->at += member * matrices[each]->member;
  p.bias.row = 0;
  if (p.column_sums.at && part == 0) add_column_sums(&p);
  if (p.column_sums.at && p.out.row == 1) {  // a narrow layer's weights are stored transposed
    Product was = p;
    p.left = transposed(was.right), p.right = transposed(was.left), p.out = transposed(was.out);
    p.rows = was.columns, p.columns = was.rows;
  }
  count share = ((p.rows + parts - 1) / parts + DOWN - 1) / DOWN * DOWN;
  count start = part * share, stop = MIN(start + share, p.rows);
  if (p.columns <= NARROW && p.rows >= LANES && p.left.column == 1 && p.right.row == 1) by_dot_products(&p, start, stop);
  else if (start < stop) by_tiles(&p, start, stop);
}

void matmul(const Product *p) {
  count work = p->members * p->rows * (p->columns + ACROSS) * (p->inner + ACROSS);
  count threads = MIN(p->threads, 1 + work / WORTH_A_THREAD), parts = p->members % threads ? threads : 1;
#pragma omp parallel for num_threads(threads) if (threads > 1)
  for (count task = 0; task < p->members * parts; task++) multiply(*p, task / parts, task % parts, parts);
}

void adamw(float *restrict weights, float *restrict gradient, float *restrict mean, float *restrict square,
           const float *step, const float *factor, double full_rate, double weight_decay, count size, count threads) {
  const double rate = factor ? full_rate * *factor : full_rate;
  const float kept = 1 - rate * weight_decay, unbiased_rate = rate / (1 - pow(0.9, *step));
  const float unbias = 1 / (1 - pow(0.999, *step));
#pragma omp parallel for simd num_threads(threads) if (parallel : threads > 1 && size > 32768)
  for (count at = 0; at < size; at++) {
    float g = gradient[at], m = 0.9f * mean[at] + 0.1f * g, v = 0.999f * square[at] + 0.001f * g * g;
    weights[at] = kept * weights[at] - unbiased_rate * m / (sqrtf(unbias * v) + 1e-8f);
    // A dead unit's moments would decay into subnormal numbers, which are many times slower.
    mean[at] = fabsf(m) < 1e-30f ? 0 : m, square[at] = v < 1e-30f ? 0 : v, gradient[at] = 0;
  }
}

typedef struct { Matrix left, right, out; count members, rows, columns, operation; } Elementwise;
enum { ADD, SUB, MUL, DIV, MINIMUM, MAXIMUM, COPY };

INLINE float apply(const int operation, float a, float b) {
  switch (operation) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return a / b;
    case MINIMUM: return a < b || a != a ? a : b;  // a NaN on either side comes through
    case MAXIMUM: return a > b || a != a ? a : b;
    default: return a;
  }
}

INLINE void apply_to_all(const Elementwise e, const int operation) {
#define ROW(j) _Pragma("omp simd") for (count c = 0; c < e.columns; c++) out[c] = apply(operation, a[c], b[j])
  for (count m = 0; m < e.members; m++)
    for (count r = 0; r < e.rows; r++) {
      const float *a = AT(e.left, r, 0) + m * e.left.member, *b = AT(e.right, r, 0) + m * e.right.member;
      float *out = AT(e.out, r, 0) + m * e.out.member;
      const int straight = e.left.column == 1 && e.out.column == 1;
      if (straight && operation == COPY) memmove(out, a, 4 * e.columns);
      else if (straight && e.right.column == 1) { ROW(c); }
      else if (straight && e.right.column == 0) { ROW(0); }
      else for (count c = 0; c < e.columns; c++) out[c * e.out.column] = apply(operation, a[c * e.left.column], b[c * e.right.column]);
    }
}

void elementwise(const Elementwise *e) {
  UNROLLED for (int operation = ADD; operation <= COPY; operation++)  // so that each gets loops of its own
    if (operation == e->operation) apply_to_all(*e, operation);
}

// Copy `size` rows of a table. Return 1 at a row that it does not have.
int gather(const float *table, const count *rows, float *out, count length, count width, count size) {
  for (count i = 0; i < size; i++) {
    if (rows[i] < 0 || rows[i] >= length) return 1;
    for (count at = 0; i + 16 < size && at < width + 15; at += 16) __builtin_prefetch(table + rows[i + 16] * width + at);
    memcpy(out + i * width, table + rows[i] * width, 4 * width);
  }
  return 0;
}
