"""Kill runs, gateways, readers and brokers under store faults, and check every message."""

import argparse
import random
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

from localstack.process import Process
from localstack.scratch import scratch_folder
from tests.soak.figures import tables
from tests.soak.readers import REPEATS
from tests.soak.site import Site, StoppedError
from tests.soak.soak import Soak

_EVIDENCE = Path(__file__).parents[2] / "build/soak"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="at least so many (default: 1000)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: any")
    parser.add_argument("--keep", action="store_true", help="keep the evidence even on success")
    parser.add_argument(
        "--without", nargs="+", choices=list(REPEATS), default=[], help="leave out these readers"
    )
    options = parser.parse_args()
    if options.kills < 1:
        parser.error("--kills must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with scratch_folder() as folder:
        site = Site(folder)
        site.say(f"Seed {options.seed}, in {folder}")
        try:
            Soak(site, options.kills, options.seed, options.without).run()
        except StoppedError:
            pass  # The cause has been reported.
        except KeyboardInterrupt:
            site.report("It was interrupted, so nothing was checked.")
        except Exception:
            site.report(traceback.format_exc())
        else:
            print(f"\n{tables(site, options.seed)}\n")
        if site.violations or options.keep:
            print(f"The logs, the records and the servers' data are in {_keep(site, options.seed)}")
    print("The soak has FAILED." if site.violations else "The soak has passed.")
    return bool(site.violations)


def _keep(site, seed):
    for process in Process.all_under(site.folder):
        process.kill()
    evidence = _EVIDENCE / f"{time.strftime('%Y%m%d-%H%M%S')}-seed-{seed}"
    evidence.mkdir(parents=True)
    for path in list(site.folder.iterdir()):
        shutil.move(path, evidence)
    (evidence / "violations.txt").write_text("".join(f"{each}\n" for each in site.violations))
    return evidence


if __name__ == "__main__":
    sys.exit(main())
