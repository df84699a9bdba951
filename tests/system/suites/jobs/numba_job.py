"""Runs Numba's own CUDA tests, and prints each outcome: numba_job.py NAME..., with names under numba.cuda.tests"""

import importlib
import sys
import unittest

# numba-cuda does this from a .pth file, which Python does not read on PYTHONPATH.
importlib.import_module("_numba_cuda_redirector")


class Outcomes(unittest.TextTestResult):
    def counts(self):
        return {"error": len(self.errors), "failed": len(self.failures), "skipped": len(self.skipped),
                "failed-as-expected": len(self.expectedFailures), "passed-unexpectedly": len(self.unexpectedSuccesses)}

    def startTest(self, test):
        super().startTest(test)
        self.before = self.counts()

    def stopTest(self, test):
        super().stopTest(test)
        outcome = next((name for name, count in self.counts().items() if count > self.before[name]), "passed")
        print(f"\noutcome: {test.id().removeprefix('numba.cuda.tests.')} {outcome}", file=sys.__stdout__, flush=True)


# Some of the tests spawn processes, which import this file.
if __name__ == "__main__":
    suite = unittest.defaultTestLoader.loadTestsFromNames(f"numba.cuda.tests.{name}" for name in sys.argv[1:])
    unittest.TextTestRunner(resultclass=Outcomes, verbosity=0).run(suite)
