"""Write a saved model of each kind, with inputs and outputs, for the current format.

Run it once for a new format: `PYTHONPATH=tests python tests/promises/write_saved.py`. The files of a
released format never change, because they stand for the models that users have saved.
"""

import json
import pickle
from pathlib import Path

import pandas as pd
from promises.models import KINDS, make, output, rows_for

from skfairopt._core.storage import FORMAT

if __name__ == "__main__":
    folder = Path(__file__).parent / f"format_{FORMAT}"
    folder.mkdir(exist_ok=True)
    for kind in KINDS:
        model = make(kind).fit(*rows_for(kind))
        rows = json.loads(
            pd.DataFrame(rows_for(kind, 16, seed=1)[0]).to_json(orient="split", date_format="iso")
        )
        expected = output(model, pd.DataFrame(**rows)).tolist()
        (folder / f"{kind}.pickle").write_bytes(pickle.dumps(model, protocol=4))
        (folder / f"{kind}.json").write_text(json.dumps({"rows": rows, "expected": expected}) + "\n")
