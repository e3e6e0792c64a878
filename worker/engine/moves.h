// How a job gets from one team of an elastic group to another.
#pragma once

#include <optional>

#include "worker/engine/admission.h"
#include "worker/engine/rank_teams.h"

namespace tessera::engine {

// One rank of the old team sends the job to those of the new one that lack it. The ranks of both
// call this, those of the old one with what they have of the job. Returns it on the new team,
// unless the old one had no such job.
std::optional<MovedJob> CarryJob(RankTeams& teams, const Team& from, const Team& to,
                                 std::optional<MovedJob> own);

}  // namespace tessera::engine
