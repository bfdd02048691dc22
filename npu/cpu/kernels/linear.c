/* Matmuls, shared out by rows. A row's sum has one order, whatever the workers and the other tokens. */
#include "runtime.h"

/* A group of tokens passes all of a worker's tiles, so its activations should stay in the second-level cache. */
enum { GROUP_BYTES = 400000, MIN_GROUP = 32 };

/* Matrices of one format. */
typedef struct {
    const Isa *isa;
    const Matrix *matrices;
    const float *x;
    Block *blocks;
    int tokens, columns, team, group;
} Job;

/* Those of the team that `leader` leads. */
static Block *team_blocks(const Job *job, int leader) {
    return job->blocks ? job->blocks + (size_t)leader * (size_t)(job->columns / BLOCK) : NULL;
}

static void quantise_teams(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    for (int token = first * job->team; token < stop * job->team; token++) {
        Block *blocks = team_blocks(job, token - token % job->team) + token % job->team;
        if (token < job->tokens)
            job->isa->quantise(job->matrices->format, job->x + (size_t)token * job->columns, job->columns, blocks, job->team);
        else
            for (int block = 0; block < job->columns / BLOCK; block++) blocks[block * job->team] = blocks[block * job->team - 1];
    }
}

/* The tiles of all the matrices are numbered through. */
static void multiply_tiles(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    for (const Matrix *matrix = job->matrices; stop > 0; matrix++) {
        int tiles = tile_count(matrix);
        for (int token = 0; first < tiles && token < job->tokens; token += job->group) {
            job->isa->multiply(&(Matmul){
                .matrix = matrix,
                .floats = job->x + (size_t)token * job->columns,
                .blocks = team_blocks(job, token),
                .out = matrix->out + (size_t)token * matrix->rows,
                .tokens = least(job->group, job->tokens - token),
                .team = job->team,
                .first_tile = first > 0 ? first : 0,
                .stop_tile = least(stop, tiles),
            });
        }
        first -= tiles;
        stop -= tiles;
    }
}

/* Groups of about equal size, in whole teams. */
static int group_size(int tokens, size_t token_bytes) {
    int most = least(MAX_GROUP, (int)(GROUP_BYTES / token_bytes) / TEAM * TEAM);
    int groups = divide_up(tokens, most < MIN_GROUP ? MIN_GROUP : most);
    return divide_up(tokens, groups * TEAM) * TEAM;
}

static bool multiply_alike(Runtime *runtime, const Matrix *matrices, int count, const float *x, int tokens) {
    Job job = {runtime->isa, matrices, x, .tokens = tokens, .columns = matrices->columns, .team = team_size(tokens)};
    size_t token_bytes = (size_t)job.columns * sizeof(float);
    if (!is_float(matrices->format) && !runtime->is_exact) {
        int teams = divide_up(tokens, job.team);
        token_bytes = (size_t)(job.columns / BLOCK) * sizeof(Block);
        job.blocks = reserve(&runtime->blocks, (size_t)(teams * job.team) * token_bytes);
        if (!job.blocks) return false;
        pool_share(runtime->pool, quantise_teams, &job, teams, SHARED_FLOATS / (job.team * job.columns));
    }
    job.group = group_size(tokens, token_bytes);
    int tiles = 0;
    for (int i = 0; i < count; i++) tiles += tile_count(&matrices[i]);
    pool_share(runtime->pool, multiply_tiles, &job, tiles, STREAMS);
    return true;
}

bool multiply(Runtime *runtime, const Matrix *matrices, int count, const float *x, int tokens) {
    if (multiply_elsewhere(runtime, matrices, count, x, tokens)) return true;
    for (int first = 0, stop = 0; first < count; first = stop) {
        while (stop < count && matrices[stop].format == matrices[first].format) stop++;
        if (!multiply_alike(runtime, matrices + first, stop - first, x, tokens)) return false;
    }
    return true;
}
