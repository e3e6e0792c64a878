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
    maxCacheInterval: number;
    maxClipSkip: number;
    maxLoras: number;
    maxUploadPixels: string;
  };
  controlnets: string[];
  readsText: boolean;
  defaultStrength?: number;
  defaultInpaintStrength?: number;
  needsMask: boolean;
  takesLoras: boolean;
  takesEmbeddings: boolean;
  cfgAbove?: number;
  hasRefiner: boolean;
  referenceSide: number;
  task: "TASK_IMAGE" | "TASK_VIDEO" | "TASK_TEXT";
  bandMultiple: number;
  dtype: string;
}

interface ModelStatus {
  name: string;
  state: `MODEL_STATE_${"ON_DISK" | "LOADING" | "CACHED" | "ON_DEVICE" | "FAILED"}`;
  error: string;
}

type ModelList = { models: ModelStatus[] };
type AdapterList = Record<"loras" | "embeddings", string[]>;
type TokenCount = Record<"tokens" | "capacity", number>;
type Size = Record<"width" | "height", number>;

type Place = Record<"cfg" | "pipeline" | "patch" | "sequence" | "tensor", number>;
type Mesh = Place & { replica: number };

interface WorkerInfo {
  rank: number;
  replica: number;
  device: string;
  host: string;
  ready: boolean;
  load: number;
  /** Both are empty while it is idle. */
  model: string;
  teamRanks: number[];
  place?: Place;
  memory?: Record<"allocatedBytes" | "reservedBytes" | "peakBytes" | "weightBytes", string>;
}

interface ClusterInfo {
  layout: string;
  elastic: boolean;
  quantize: string;
  workers: WorkerInfo[];
  queuedImages: number;
  runningImages: number;
}

interface Lora {
  name: string;
  scale?: number;
}

interface Control {
  name: string;
  /** A recipe's has none. */
  image?: Blob;
  scale?: number;
  start?: number;
  end?: number;
  resize?: string;
}

/** A GenerateRequest or a CompleteRequest without its files, by the names of the form's fields. */
interface RequestFields extends Partial<Settings> {
  prompt?: string;
  negativePrompt?: string;
  seed?: string;
  count?: number;
  promptSyntax?: string;
  strength?: number;
  invertMask?: boolean;
  loras?: Lora[];
  hiresWidth?: number;
  hiresHeight?: number;
  hiresStrength?: number;
  refinerStart?: number;
  clipSkip?: number;
  guidanceRescale?: number;
  cacheInterval?: number;
  cacheThreshold?: number;
  maxTokens?: number;
}

/** What the composer holds. */
interface Draft {
  /** Its name. Without one, whichever is chosen. */
  model?: string;
  /** Browsers have stored galleries under this name. */
  order: RequestFields;
  image?: Blob;
  mask?: Blob;
  references?: Blob[];
  controls?: Control[];
}

/** The reply of /api/recipe. */
interface Recipe {
  request: RequestFields & { model: string; controls?: Control[] };
  /** As the file has it. */
  text: string;
  left_out: string[];
}

interface GenerateResponse {
  progress?: { completedSteps: number; totalSteps: number; queuePosition: number };
  preview?: { index: number; mimeType: string; data: string };
  image?: Size & {
    index: number;
    seed: string;
    mimeType: string;
    byteCount: string;
    frameCount: number;
  };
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

/** An image or a video of the gallery. As a draft it makes this one alone again. */
interface Work extends Draft {
  /** Rises with the time of asking. */
  id: number;
  model: string;
  /** Those that the server's operator chose. */
  approximations?: string[];
  /** Once it is finished. Hires fix and a mask's padding make it differ from the order's. */
  size?: Size;
  /** One for an image, and none while it forms. */
  frames: Blob[];
  preview?: Blob;
  /** From the asking to its arrival. */
  seconds?: number;
}
