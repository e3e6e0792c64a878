// The parts of proto/tessera/v1/tessera.proto that the page uses, in Protobuf's JSON mapping, and
// the page's own records. 64-bit numbers are strings, and bytes are base64.

interface Settings {
  width: number;
  height: number;
  steps: number;
  guidance: number;
  scheduler: string;
  frames: number;
  frameRate: number;
  approximations: string[];
}

interface ModelInfo {
  name: string;
  pipeline: string;
  denoiserParameters: string;
  randomWeights: boolean;
  schedulers: string[];
  defaults?: Settings;
  limits: {
    sizeMultiple: number;
    maxSide: number;
    maxSteps: number;
    maxGuidance: number;
    maxCount: number;
    frameMultiple: number;
    maxFrames: number;
    contextTokens: number;
    maxRequestBytes: number;
    maxReferences: number;
    maxCacheThreshold: number;
  };
  readsText: boolean;
  task: "TASK_IMAGE" | "TASK_VIDEO" | "TASK_TEXT";
  bandMultiple: number;
}

type Place = Record<"cfg" | "pipeline" | "patch" | "sequence" | "tensor", number>;
type Mesh = Place & { replica: number };

interface WorkerInfo {
  rank: number;
  replica: number;
  device: string;
  host: string;
  ready: boolean;
  load: number;
  place?: Place;
  memory?: Record<"allocatedBytes" | "reservedBytes" | "peakBytes" | "weightBytes", string>;
}

interface ClusterInfo {
  layout: string;
  dtype: string;
  quantize: string;
  workers: WorkerInfo[];
  queuedImages: number;
  runningImages: number;
}

/** A GenerateRequest or a CompleteRequest. Its keys are the names of the form's fields. */
interface RequestFields extends Partial<Settings> {
  prompt?: string;
  negativePrompt?: string;
  seed?: string;
  count?: number;
  previewInterval?: number;
  cacheThreshold?: number | "";
  references?: string[];
  maxTokens?: number;
}

interface GenerateResponse {
  progress?: { completedSteps: number; totalSteps: number; queuePosition: number };
  preview?: { index: number; mimeType: string; data: string };
  image?: { index: number; seed: string; mimeType: string; byteCount: string; frameCount: number };
  chunk?: { index: number; data: string };
  summary?: { warnings: string[] };
}

interface CompleteResponse {
  piece?: { text: string };
  summary?: {
    ending: string;
    completionTokens: number;
    seed: string;
    totalSeconds: number;
    warnings: string[];
  };
}

/** An image or a video of the gallery. */
interface Work {
  /** Rises with the time of asking. */
  id: number;
  model: string;
  /** Those that the server's operator chose. */
  approximations?: string[];
  /** Makes this one alone again, once the seed is known. */
  /** What makes it again. Browsers have stored galleries under this name. */
  order: RequestFields;
  /** The files that it was made from. */
  references?: Blob[];
  /** One for an image, and none while it forms. */
  frames: Blob[];
  preview?: Blob;
  /** From the asking to its arrival. */
  seconds?: number;
}
