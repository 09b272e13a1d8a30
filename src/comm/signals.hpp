#pragma once

#include <string>

/// Signals that ask a job to save. The handlers only take note, and tasks look between their steps.
namespace dalle::comm {

/// SIGUSR1 alone, which would otherwise kill a job that is still starting. Call it first of all.
void catch_early_warning();

/// SIGUSR1, SIGTERM, SIGINT and SIGCONT. A second Ctrl-C, at least a second later, kills the process.
void catch_stop_signals();

/// The latest signal that asked this process to stop, or 0.
int stop_signal();

/// How often the launcher has sent SIGCONT. Open MPI and SLURM do so before their SIGTERM and SIGKILL, but
/// also to resume a suspended job, so it is a reason to save and none to stop.
int launcher_nudges();

/// "SIGTERM"
std::string signal_name(int signal);

}  // namespace dalle::comm
