// What to suggest for a flag, a key, a variable or a field that does not exist.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tessera {

// Turns a name such as "max-batch" into what the user should type, such as "--max-batch".
using SpellName = std::function<std::string(const std::string&)>;

// "max-batch" for "--Max_Batch" too. It is the form of `known` below.
std::string PlainName(const std::string& given);

// As DidYouMean, for a name that is a few slips away from one of `known`.
std::string SuggestForSlip(const std::string& given, const std::vector<std::string>& known,
                           const SpellName& spell);

// The same, and also for what diffusers, web UIs and other servers call one of `known`, and for a
// shorter or longer form of one, as max-batch-size is of max-batch.
std::string SuggestName(const std::string& given, const std::vector<std::string>& known,
                        const SpellName& spell);

// SuggestName, with the two dashes.
std::string SuggestFlag(const std::string& given, const std::vector<std::string>& known);

// "TESSERA_MAX_BATCH" for "max-batch".
std::string VariableOf(const std::string& name);

}  // namespace tessera
